"""`model.generate` on our search.

python examples/hugging_face.py [MODEL]
"""

import sys

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from pys2s.integrations.transformers import generate

name = sys.argv[1] if sys.argv[1:] else "google-t5/t5-small"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
lines = ["Good morning.", "The train to Berlin leaves at nine, but I have lost my ticket."]
inputs = tokenizer(
    [f"translate English to German: {line}" for line in lines], padding=True, return_tensors="pt"
)
output = generate(model, **inputs, num_beams=5, max_new_tokens=60)
print(*tokenizer.batch_decode(output, skip_special_tokens=True), sep="\n")
