"""Where a study's runs are carried out."""
