"""The file formats that a job translates. Only the text changes, and all else is written back."""
