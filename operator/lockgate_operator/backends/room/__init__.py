"""Passes a replica's room to its successor on a full cluster, so that no other pod can take it in between.

1. `fit` finds a replica whose nodes could take the new one.
2. The operator makes the new replica's pods itself, behind a scheduling gate, and nominates them for those nodes.
   The scheduler keeps a nominated pod's room from every pod of equal or lower priority. It drops the nomination of
   a pod that it fails to place, but it never tries a gated one.
3. The old replica drains. When its pods are gone, the gate is removed.

A group that has lost a member passes its room on in the same way. Where a quota has no place for the new pods in
step 2, `placeholders` stand in for them until the old ones have gone.

The pods carry all the state (`successors`), so another operator can take over at any step.
"""
