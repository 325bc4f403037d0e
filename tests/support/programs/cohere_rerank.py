"""Reranks with both versions of Cohere's client. The arguments are the gateway, the query and the documents."""

import json
import sys

import cohere

url, query, *documents = sys.argv[1:]
first = cohere.Client("unused", base_url=url)
second = cohere.ClientV2("unused", base_url=url)

objects = [{"text": document} for document in documents]
with_documents = first.rerank(model="m", query=query, documents=objects, return_documents=True).results
best = second.rerank(model="m", query=query, documents=documents, top_n=2, max_tokens_per_doc=4096).results
try:
    second.rerank(model="m", query=query, documents=["word " * 1000])
except cohere.BadRequestError as error:
    refusal = error.body["message"]

answers = {
    "v1": [[result.document.text, result.relevance_score] for result in with_documents],
    "v2": [[documents[result.index], result.relevance_score] for result in best],
    "refusal": refusal,
}
print(json.dumps(answers))
