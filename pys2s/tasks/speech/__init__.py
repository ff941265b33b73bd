"""Speech recognition, with a CTC head, an attention decoder or both."""
