from coinrace.cli import main

main()
