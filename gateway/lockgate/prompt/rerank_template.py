"""The template of a reranker, which makes one prompt of a query and a document.

It stands where other models have their chat template. What it takes is found by rendering it with marks.
"""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from lockgate.prompt.template import Template

# Checkpoints pick their two messages by role. Templates that were written for SGLang take two of the user's.
_ROLES = (("query", "document"), ("user", "user"))
_VERDICTS = (("yes", "no"), ("Yes", "No"), ("true", "false"), ("True", "False"))


class RerankTemplate(Struct, frozen=True):
    """A template, and the way to give it a query, a document and an instruction."""

    template: Template
    roles: tuple[str, str]
    opens_answer: bool
    instruction_in: Literal["variable", "system"] | None = None

    def render(self, query: str, document: str, instruction: str | None = None) -> str:
        """Gives nothing if the template fails."""
        return self.template.try_render(self.variables(query, document, instruction))

    def variables(self, query: str, document: str, instruction: str | None = None) -> dict[str, Any]:
        query_role, document_role = self.roles
        messages = [{"role": query_role, "content": query}, {"role": document_role, "content": document}]
        variables: dict[str, Any] = {"messages": messages, "add_generation_prompt": self.opens_answer}
        if instruction and self.instruction_in == "system":
            messages.insert(0, {"role": "system", "content": instruction})
        elif instruction:
            variables |= {"instruct": instruction, "instruction": instruction}
        return variables

    def verdicts(self) -> tuple[str, str] | None:
        """The words that the prompt asks a model to answer with, for a relevant document and for another."""
        words = set(re.findall(r"\w+", self.render("", "")))
        return next((pair for pair in _VERDICTS if words.issuperset(pair)), None)


def as_rerank_template(template: Template, *, opens_answer: bool) -> RerankTemplate | None:
    """Gives None for an ordinary chat template, which is known by its printing a third message too."""
    for roles in _ROLES:
        found = RerankTemplate(template, roles, opens_answer)
        variables = found.variables("@query", "@document")
        variables["messages"].append({"role": "assistant", "content": "@third"})
        if _shows(found.render("@query", "@document")) and "@third" not in template.try_render(variables):
            return _with_instruction(found)
    return None


def _with_instruction(found: RerankTemplate) -> RerankTemplate:
    for candidate in (replace(found, instruction_in="variable"), replace(found, instruction_in="system")):
        prompt = candidate.render("@query", "@document", "@instruction")
        if _shows(prompt) and "@instruction" in prompt:
            return candidate
    return found


def _shows(prompt: str) -> bool:
    return "@query" in prompt and "@document" in prompt
