# The tcgd plugin for gdb and cuda-gdb. It needs no Python in the debugger.
#
# The build appends one definition for each command of the table. A short loader, which `tcgd gdb --script` names, knows
# where tcgd is installed: it defines _tcgd_pipe and _tcgd_wrap, and reads this file. A command's words travel
# as variables of the program's environment, which `show environment` prints into a pipe: no shell ever reads them.
# The exit status of the program at the other end says what to do next (enum action in repl/frontends/gdb/gdb.h).

set $_tcgd_count = 0
set $_tcgd_action = 0

define _tcgd_context
  echo @tcgd inferiors\n
  info inferiors
  if $_tcgd_action == 15
    echo @tcgd core\n
    info target
  end
  echo @tcgd program\n
  info program
  echo @tcgd wrapper\n
  show exec-wrapper
  if !$_isvoid($_tcgd_breakpoint)
    echo @tcgd breakpoint\n
    info breakpoints $_tcgd_breakpoint
  end
  if !$_isvoid($_exitcode)
    printf "@tcgd exit\n%d\n", $_exitcode
  end
  if !$_isvoid($_exitsignal)
    printf "@tcgd signal\n%d\n", $_exitsignal
  end
  echo @tcgd arguments\n
  while $_tcgd_count > 0
    set $_tcgd_count = $_tcgd_count - 1
    eval "show environment TCGD_ARG_%d", $_tcgd_words - $_tcgd_count - 1
    eval "unset environment TCGD_ARG_%d", $_tcgd_words - $_tcgd_count - 1
  end
end

# The bare `echo` flushes gdb's output, which tcgd's would otherwise overtake.
define _tcgd_call
  echo
  _tcgd_pipe --internal-command
  set $_tcgd_action = $_isvoid($_shell_exitcode) ? 0 : $_shell_exitcode
end

define _tcgd_report
  echo
  _tcgd_pipe --internal-breakpoint
end

define _tcgd_arm
  _tcgd_wrap
  if !$_isvoid($_tcgd_breakpoint)
    pipe delete $_tcgd_breakpoint | cat >/dev/null
  end
  pipe with breakpoint pending on -- break -qualified tcgd_stop_hook | cat >/dev/null
  set $_tcgd_breakpoint = $bpnum
  commands $_tcgd_breakpoint
    silent
    with language c -- _tcgd_report
  end
end

define _tcgd_send
  set $_tcgd_words = $_tcgd_count
  _tcgd_call
  while $_tcgd_action >= 10 && $_tcgd_action < 20
    if $_tcgd_action == 10
      _tcgd_arm
    end
    if $_tcgd_action == 11
      # A cubin names a device function after the kernel that calls it, unless it was compiled for debugging.
      with breakpoint pending on -- break '$tcgd_probe_kernel$tcgd_device_stop_hook'
      with breakpoint pending on -- break tcgd_device_stop_hook
    end
    if $_tcgd_action == 12
      continue
    end
    if $_tcgd_action == 13
      run
    end
    if $_tcgd_action == 14
      detach
    end
    _tcgd_call
  end
  if $_tcgd_action >= 20 && $_tcgd_action <= 24
    with confirm off -- quit $_tcgd_action - 20
  end
end

