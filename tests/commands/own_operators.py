from tta4sr import Views, operator


@operator
def latest(batch, keep=2):
    if keep == 13:
        raise ValueError("unlucky")
    return Views(batch.items[..., -keep:])
