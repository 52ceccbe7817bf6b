from robomme_data.cli import main

main()
