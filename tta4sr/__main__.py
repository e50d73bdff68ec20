from tta4sr.cli import main

main()
