"""Types and field tags of the five commands that have a direct codec: see client_protocol.proto."""

from typing import Final

from geminga.wire.fields import SIZED, VARINT

TYPE: Final = 1 << 3 | VARINT

SEND: Final = 6
SEND_RECEIPT: Final = 7
MESSAGE: Final = 9
ACK: Final = 10
FLOW: Final = 11

# Each of the five opens with the id of its producer or consumer.
HANDLE: Final = 1 << 3 | VARINT

SEQUENCE_ID: Final = 2 << 3 | VARINT
SEND_TRANSACTION_LOW: Final = 4 << 3 | VARINT
SEND_TRANSACTION_HIGH: Final = 5 << 3 | VARINT
SEND_HIGHEST_SEQUENCE_ID: Final = 6 << 3 | VARINT
SEND_PREVIOUS_POSITION: Final = 1000 << 3 | VARINT
SEND_HOLDS_SEVERAL: Final = 1001 << 3 | VARINT

RECEIPT_MESSAGE_ID: Final = 3 << 3 | SIZED
RECEIPT_HIGHEST_SEQUENCE_ID: Final = 4 << 3 | VARINT

MESSAGE_ID: Final = 2 << 3 | SIZED
MESSAGE_REDELIVERIES: Final = 3 << 3 | VARINT
MESSAGE_ACK_SET: Final = 4 << 3 | VARINT
MESSAGE_EPOCH: Final = 5 << 3 | VARINT

ACK_TYPE: Final = 2 << 3 | VARINT
ACK_MESSAGE_ID: Final = 3 << 3 | SIZED
ACK_REQUEST_ID: Final = 8 << 3 | VARINT

FLOW_PERMITS: Final = 2 << 3 | VARINT

ID_LEDGER: Final = 1 << 3 | VARINT
ID_ENTRY: Final = 2 << 3 | VARINT
ID_PARTITION: Final = 3 << 3 | VARINT
ID_ACK_SET: Final = 5 << 3 | VARINT
ID_ACK_SET_PACKED: Final = 5 << 3 | SIZED
