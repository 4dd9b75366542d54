from reidloop.cli.main import main

main()
