from ffengine.cli import main

main()
