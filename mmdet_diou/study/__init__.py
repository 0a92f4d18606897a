"""A study: several rows, such as box losses, each trained with several seeds and compared.

``spec`` is what was asked. ``planner`` turns it into a ``plan`` of rows and runs, ``conduct`` has a
launcher do each run's ``job``, ``folder`` stores what they find, and ``results`` sums that up.
"""
