"""Prints a self-signed certificate for 127.0.0.1, made with the key in the named file."""

import json
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

key = load_pem_private_key(Path(json.loads(sys.argv[1])).read_bytes(), None)
name = x509.Name.from_rfc4514_string("CN=test")
now, day = datetime.now(UTC), timedelta(days=1)
builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
certificate = builder.add_extension(loopback, critical=False).sign(key, SHA256())
print(json.dumps(certificate.public_bytes(Encoding.PEM).decode()))
