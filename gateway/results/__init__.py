"""What a result goes through before anyone sees it. No I/O."""
