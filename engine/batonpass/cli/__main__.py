from batonpass.cli import main

main()
