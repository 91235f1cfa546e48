"""The package registries that every confined session may reach."""

REGISTRIES = (
    *("pypi.org", "files.pythonhosted.org", "conda.anaconda.org", "repo.anaconda.com"),
    *("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com", "jsr.io", "npm.jsr.io"),
    *("index.crates.io", "static.crates.io", "static.rust-lang.org"),
    *("proxy.golang.org", "sum.golang.org", "rubygems.org", "index.rubygems.org"),
    *("repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "services.gradle.org"),
    *("plugins-artifacts.gradle.org", "api.nuget.org", "repo.packagist.org", "repo.hex.pm"),
    *("pub.dev", "hackage.haskell.org", "cran.r-project.org", "cloud.r-project.org"),
)
