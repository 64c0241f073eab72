from sbesv.cli import main

main()
