"""The cache memory that a set of prompts takes, where a prefix that several share takes its room once."""

from collections.abc import Sequence

from lockgate.replicas.prefix_index import prefix_tokens, tokens_in


class SharedBlocks:
    """Counts the users of each block of some prompts."""

    def __init__(self) -> None:
        self._users: dict[int, int] = {}
        self.keys = self._users.keys()
        """A live view of the blocks that have a user."""

    def covered_tokens(self, prefix_keys: Sequence[int]) -> int:
        """How much of a prompt is in blocks that have a user."""
        return prefix_tokens(prefix_keys, self._users)

    def use(self, prefix_keys: Sequence[int]) -> int:
        """Counts one more user of a prompt's blocks. Gives the tokens in those that had none."""
        covered = self.covered_tokens(prefix_keys)
        users = self._users
        for key in prefix_keys:
            users[key] = users.get(key, 0) + 1
        return tokens_in(len(prefix_keys)) - covered

    def leave(self, prefix_keys: Sequence[int]) -> int:
        """Counts one user less. Gives the tokens in the blocks that now have none."""
        users = self._users
        for key in prefix_keys:
            if users[key] == 1:
                del users[key]
            else:
                users[key] -= 1
        return tokens_in(len(prefix_keys)) - self.covered_tokens(prefix_keys)
