"""`python -m mixzoo` runs the command line."""

from mixzoo.cli import main

if __name__ == "__main__":
    main()
