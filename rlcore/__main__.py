from rlcore.cli import main

main()
