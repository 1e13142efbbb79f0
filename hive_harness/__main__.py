from hive_harness.cli import main

main()
