"""The manual's figures: `studies` says what is run, `results` keeps what it gave, and `tables` writes the pages."""
