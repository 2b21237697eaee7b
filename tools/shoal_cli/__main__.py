from shoal_cli.main import main

main()
