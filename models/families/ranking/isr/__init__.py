"""The insertion sorting rank model.

`family` has the declaration, `model` the component model, and `sort` the generative process. The likelihood comes from
`lookup_table` for up to 8 items, and otherwise from `likelihood`, which is exact (`subset_kernels`) or estimated
(`smc`). `lookup_kernels` and `m_step` hold the corresponding M steps, and `gibbs` the augmented model of SEM-Gibbs.
The `trend` modules hold the model whose precision changes with each insertion.
"""

from mixzoo.models.families.ranking.isr.family import ISR

__all__ = ["ISR"]
