"""The only importer of verl, Ray and torch.

Keep this file free of imports: `import verl` loads `scirl.verl.cpu.plugin`, and so this package, halfway through.
"""
