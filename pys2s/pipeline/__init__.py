"""Between `Translator` and the engine: text to ids, results to text, streams and serving."""
