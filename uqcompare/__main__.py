"""``python -m uqcompare``."""

from uqcompare.cli import main

if __name__ == "__main__":
    main()
