"""Work that starts with nobody asking. Jobs, webhooks and watched mail each write an input to the inbox."""
