"""Signs a card with the official SDK, or resolves cards with its verifier."""

import asyncio
import json
import sys
from pathlib import Path

import httpx
from a2a.client import A2ACardResolver
from a2a.types import AgentCard
from a2a.utils.signing import (
    SignatureVerificationError,
    create_agent_card_signer,
    create_signature_verifier,
)
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from google.protobuf.json_format import MessageToDict, ParseDict

KEY = load_pem_private_key(Path("envoy/demo/insecure-demo-key.pem").read_bytes(), None)


def sign(card):
    signer = create_agent_card_signer(KEY, {"alg": "RS256", "kid": "demo", "typ": "JOSE"})
    return MessageToDict(signer(ParseDict(card, AgentCard())))


async def verify(base_url):
    verifier = create_signature_verifier(lambda kid, jku: KEY.public_key(), ["RS256"])
    async with httpx.AsyncClient(timeout=60) as http:
        try:
            await A2ACardResolver(http, base_url).get_agent_card(signature_verifier=verifier)
        except SignatureVerificationError as error:
            return type(error).__name__
    return "verified"


match json.loads(sys.argv[1]):
    case {"sign": card}:
        print(json.dumps(sign(card)))
    case {"verify": base_urls}:
        print(json.dumps([asyncio.run(verify(base_url)) for base_url in base_urls]))
