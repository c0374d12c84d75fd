"""All that exists for speed. The self-check proves it equal to a plain pass before it is used."""
