"""The search behind `check`: every input that the runtime could give to the real `decide`.

`options` lists the inputs, `fingerprint` says which states are alike, and `search` visits them
cheapest first. `spying` finds out what rules and patterns depend on, and `plan` turns that into
what may be left out. Whatever cannot be shown to be safe becomes a doubt, and no proof.
"""
