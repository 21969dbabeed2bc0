# The RULER paper's sweep of the interval, for `rayground ablate`.
extends: qwen25
ablation:
  pixels: [8294400]  # 4K, which training never sees
  variants:
    plain: {}
    s2: {format.ruler: 2}
    s4: {format.ruler: 4}
    s8: {format.ruler: 8}
    s16: {format.ruler: 16}
