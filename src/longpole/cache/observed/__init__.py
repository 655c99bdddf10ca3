"""What a result depends on beyond what its task declares.

An attempt's `Accesses` become a mapping from *dependencies* to digests, which is stored with the result. The
result holds for as long as every dependency has the same digest. A dependency is text, `KIND:SUBJECT`, that means
the same in another checkout and on another machine:

    file:src/a.h       a file's contents, executable bit and link; or that a folder is there, or nothing
    code:~/bin/tool    the same, for a file that also names variables
    names:/lib/libz.so a file that names variables, but whose contents do not count here
    created:.env       a file that the task created because it was missing; it may also be gone again
    list:data          the names in a folder
    strangers:docs     those in one of the task's output folders that no task has made
    program:gcc        where PATH leads
    git:.              HEAD and the refs of a repository; `index:` is what it has staged
    env:MODE           a variable's value
    others:            which variables were set but did not count, so that a new one can be told
    ignore:logs        a pattern that was left out, and has to be ignored still

`dependencies` is the way in. `selection` picks what counts among accesses, and `wider` makes up the accesses of a
command that was not observed.
"""
