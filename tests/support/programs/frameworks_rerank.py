"""Reranks with LangChain and LlamaIndex. The arguments are the gateway, the query and the documents."""

import json
import sys

from langchain_cohere import CohereRerank as LangChainCohere
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor.cohere_rerank import CohereRerank
from llama_index.postprocessor.jinaai_rerank import JinaRerank

url, query, *texts = sys.argv[1:]

langchain = LangChainCohere(model="m", base_url=url, cohere_api_key="unused", top_n=2)
documents = langchain.compress_documents([Document(text) for text in texts], query)
answers = [[[document.page_content, document.metadata["relevance_score"]] for document in documents]]

for reranker in (
    CohereRerank(model="m", base_url=url, api_key="unused", top_n=2),
    JinaRerank(model="m", base_url=f"{url}/v1", api_key="unused", top_n=2),
):
    nodes = reranker.postprocess_nodes([NodeWithScore(node=TextNode(text=text)) for text in texts], query_str=query)
    answers.append([[node.text, node.score] for node in nodes])
print(json.dumps(answers))
