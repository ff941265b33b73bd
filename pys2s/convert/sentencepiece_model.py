"""Reads and rewrites the list of pieces in a SentencePiece model.

sentencepiece's own generated classes load only with the newest protobuf, so the fields that we need
are declared here. Protobuf keeps the other fields as they are.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Two of the values of a piece's `type`.
NORMAL, UNUSED = 1, 5


def parse_model(data: bytes) -> Any:
    """Parses a model into a message whose `pieces` each have a `piece`, `score` and `type`."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="pieces.proto")
    piece = schema.message_type.add(name="Piece")
    piece.field.add(name="piece", number=1, type=field.TYPE_STRING)
    piece.field.add(name="score", number=2, type=field.TYPE_FLOAT)
    piece.field.add(name="type", number=3, type=field.TYPE_INT32, default_value=str(NORMAL))
    model = schema.message_type.add(name="Model")
    model.field.add(name="pieces", number=1, type_name="Piece", label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model")).FromString(data)
