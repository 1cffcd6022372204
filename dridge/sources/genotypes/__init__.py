"""Counts of alleles, from VCF Zarr or from PLINK's files."""
