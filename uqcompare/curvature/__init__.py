"""The curvature of one trained network, and the parameter covariance that follows from it.

| symbol | name here | meaning |
| --- | --- | --- |
| J | ``jacobian`` | derivatives of the outputs for the parameters, whitened on training rows |
| G = JᵀJ | ``gram`` | the Gauss-Newton matrix, or Fisher information |
| A | ``prior`` | the prior precision |
| λ | ``scale`` | the factor on the variance of the noise that whitened J |
| ρ = λA | ``ridge`` | so that Σ = λ (G + ρ)⁻¹ |
| γ | ``effective`` | the effective number of parameters, tr G (G + ρ)⁻¹ |
"""
