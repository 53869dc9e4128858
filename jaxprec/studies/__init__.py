"""The paper's two studies: of condition numbers (appendix C), and of the drop tolerance (appendix D.4)."""
