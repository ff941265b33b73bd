from pys2s.cli.main import main

main()
