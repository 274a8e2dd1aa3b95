"""`python -m secure_agg` is the `secure-agg` command."""

from secure_agg._cli.main import main

if __name__ == "__main__":
    main()
