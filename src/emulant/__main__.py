from emulant.cli.main import main

main()
