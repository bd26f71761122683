"""The mean AUCs that the paper reports (Hashimoto et al., WACV 2026, Tables 1 to 5)."""


def _build_auc_table(
    variants: str, **aucs_by_base: tuple[float, ...]
) -> dict[tuple[str, str], float]:
    return {
        (base, variant): auc
        for base, aucs in aucs_by_base.items()
        for variant, auc in zip(variants.split(), aucs, strict=True)
    }


_ABLATIONS = "vaes dg dg-md replay-1 replay-2 replay-4 replay-5 replay-6"

# Keyed by dataset, then (base, variant). CADE on CHAD uses the best replay ratio, 5/3.
PUBLISHED_FINAL_AUC = {
    "ShanghaiTech": _build_auc_table(
        "ft cade mtl",
        sultani=(0.5987, 0.6811, 0.7850),
        mist=(0.5640, 0.8490, 0.8515),
        rtfm=(0.4044, 0.7474, 0.9001),
        urdmu=(0.7984, 0.8483, 0.8567),
    )
    | _build_auc_table(
        _ABLATIONS, mist=(0.6926, 0.7980, 0.8039, 0.7854, 0.8336, 0.8131, 0.8176, 0.8094)
    ),
    "CHAD": _build_auc_table(
        "ft cade mtl",
        sultani=(0.5872, 0.6694, 0.7160),
        mist=(0.6768, 0.7674, 0.7732),
        rtfm=(0.5684, 0.7318, 0.8101),
        urdmu=(0.7066, 0.7684, 0.8000),
    )
    | _build_auc_table(
        _ABLATIONS, mist=(0.5364, 0.6869, 0.7126, 0.7642, 0.7619, 0.7585, 0.7674, 0.7611)
    )
    | _build_auc_table("replay-3", mist=(0.7663,)),
    "UCF-Crime": _build_auc_table(
        "ft ewc si icarl cade mtl",
        sultani=(0.701, 0.735, 0.729, 0.733, 0.743, 0.769),
        mist=(0.738, 0.739, 0.742, 0.737, 0.743, 0.765),
        rtfm=(0.445, 0.691, 0.709, 0.690, 0.800, 0.865),
        urdmu=(0.744, 0.758, 0.745, 0.764, 0.793, 0.798),
    ),
}
# Keyed by dataset, then trained domain count. The last UCF-Crime value equals UR-DMU's final AUC.
PUBLISHED_AUC_BY_STAGE = {
    "ShanghaiTech": {2: 0.6205, 4: 0.7358, 6: 0.8215, 8: 0.8208, 10: 0.8490},
    "CHAD": {1: 0.7494, 2: 0.7373, 3: 0.7505, 4: 0.7674},
    "UCF-Crime": {2: 0.5393, 4: 0.7347, 6: 0.7547, 8: 0.7927, 10: 0.7934},
}
