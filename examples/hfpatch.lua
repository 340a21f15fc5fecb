-- An Lmod modulefile. Put it on MODULEPATH, and set `root` to the folder that holds `site`,
-- which `hfpatch enable --site` has made, and `hfpatch.ini`.
local root = "/opt/hfpatch"

whatis("Cures hangs, oversubscription and cache races in Hugging Face datasets")
prepend_path("PYTHONPATH", pathJoin(root, "site"))
setenv("HFPATCH_CONFIG", pathJoin(root, "hfpatch.ini"))
