"""Federated averaging, with every part that a round can be given.

Source. McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data"
(2017). In each round, some members take local steps from the global weights w, and then

    w <- w + sum over k of (n_k / n) * (w_k - w)

where member k has n_k rows and reached w_k. That sum is one secure sum. `coordinator` and `member`
are the two sides of the rounds, and `pipelines` has what they do to an update.
"""
