"""Reading mail, for the e-mail channel and the mail triggers."""
