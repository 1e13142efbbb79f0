import sys

from hive_harness.runtime.runner import main

main(*sys.argv[1:])
