"""TNoise. Dang et al., "Data Augmentation as Free Lunch", SIGIR 2025."""

from tta4sr.parts.views.batch import Batch, Noise, Views


def tnoise(batch: Batch, low: float, high: float, m: int, m_hidden: int) -> list[Views]:
    """Add uniform noise to the embeddings in m views, and to the hidden state in m_hidden more."""
    views = []
    if m:
        noise = Noise(low, high, batch.view_keys(m, draw=0)[..., 0])
        views.append(Views(batch.items.expand(-1, m, -1), input_noise=noise))
    if m_hidden:
        noise = Noise(low, high, batch.view_keys(m_hidden, draw=1)[..., 0])
        views.append(Views(batch.items.expand(-1, m_hidden, -1), hidden_noise=noise))
    return views
