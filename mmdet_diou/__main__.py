from mmdet_diou.cli.app import main

if __name__ == "__main__":
    main()
