"""Run with the gateway's address and some texts; prints their vectors."""

import json
import sys

from langchain_openai import OpenAIEmbeddings

model = OpenAIEmbeddings(base_url=f"{sys.argv[1]}/v1", api_key="unused", model="m", check_embedding_ctx_length=False)
print(json.dumps(model.embed_documents(sys.argv[2:])))
