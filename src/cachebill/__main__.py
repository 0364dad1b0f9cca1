from cachebill.cli import main

main()
