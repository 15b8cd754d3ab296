import { Poll } from '@lumino/polling';
import * as React from 'react';

import type { CellActions } from '../common/actions';
import { SmallButton, useLimit } from '../common/parts';
import { Place } from '../details/Frames';
import { Terminal } from '../details/Terminal';
import { plural } from '../records/format';
import type { Cell, Pause } from '../records/wire';
import { gpuList } from '../records/wording';

const MAX_PAUSES = 3;
const PROMPT_INTERVAL_MS = 250;
const STEPS = [
  ['Next', 'next', 'Run this line'],
  ['Step in', 'step', 'Go into the call on this line'],
  ['List', 'longlist', "Show this function's code"]
] as const;

interface Props {
  cell: Cell;
  actions: CellActions;
}

/** Says which of a run's tasks are paused, and opens a prompt in each. */
export function Pauses({ cell, actions }: Props): React.JSX.Element {
  const [shown, more] = useLimit(cell.pauses, MAX_PAUSES);
  return (
    <>
      {shown.map(pause => (
        <Paused key={pause.id} pause={pause} cell={cell} actions={actions} />
      ))}
      {more}
    </>
  );
}

function Paused({ pause, cell, actions }: Props & { pause: Pause }): React.JSX.Element {
  const [isOpen, setIsOpen] = React.useState(false);
  const { frame, error, is_stepping } = pause;
  const name = pause.rank === null ? pause.name : `${pause.name}, rank ${pause.rank}`;
  const held = heldInWords(pause);
  const enter = (command: string) => actions.enterCommand(cell.kernel_id, pause.id, command);
  const state = error ? 'failed and is paused at' : 'is paused at';
  return (
    <div
      className="raylab-Pause raylab-Callout raylab-mod-warn"
      role="group"
      aria-label={`Paused: ${name}`}
    >
      <div className="raylab-Pause-head">
        <span role="status">
          <strong>{name}</strong> {is_stepping ? 'is running on from' : state}{' '}
          <Place frame={frame} actions={actions} />
          {held && `, and holds ${held}`}.
        </span>
        <SmallButton aria-expanded={isOpen} onClick={() => setIsOpen(!isOpen)}>
          Debug
        </SmallButton>
        <SmallButton
          title={error ? 'Let it fail' : 'Let it run on'}
          disabled={is_stepping}
          onClick={() => enter('continue')}
        >
          Continue
        </SmallButton>
      </div>
      {frame.source && (
        <p>
          <code>{frame.source}</code>
        </p>
      )}
      {error && <p className="raylab-Failed">{error}</p>}
      {isOpen && <Prompt pause={pause} cell={cell} actions={actions} enter={enter} />}
    </div>
  );
}

function Prompt(props: Props & { pause: Pause; enter: (line: string) => void }): React.JSX.Element {
  const { pause, actions, enter } = props;
  const kernelId = props.cell.kernel_id;
  const [text, setText] = React.useState('');
  const [line, setLine] = React.useState('');
  const entered = React.useRef({ lines: [] as string[], position: 0 });
  React.useEffect(() => {
    const poll = new Poll({
      name: 'raylab-ext:prompt',
      factory: async () => setText(await actions.readPrompt(kernelId, pause.id)),
      frequency: { interval: PROMPT_INTERVAL_MS }
    });
    return () => poll.dispose();
  }, [actions, kernelId, pause.id]);

  const onKeyDown = (event: React.KeyboardEvent) => {
    const history = entered.current;
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (event.key === 'Enter' && !event.nativeEvent.isComposing) {
      enter(line);
      history.position = line ? history.lines.push(line) : history.lines.length;
      setLine('');
    } else if (step) {
      event.preventDefault();
      history.position = Math.min(history.lines.length, Math.max(0, history.position + step));
      setLine(history.lines[history.position] ?? '');
    }
  };
  return (
    <>
      <div aria-live="polite">
        <Terminal text={text.replace(/\n?\(Pdb\) $/, '')} label="Debugger output" />
      </div>
      <div className="raylab-Prompt">
        <input
          aria-label="Debugger command"
          placeholder="(Pdb) An expression, or a command such as where, up or help"
          autoFocus
          autoComplete="off"
          spellCheck={false}
          value={line}
          onChange={event => setLine(event.target.value)}
          onKeyDown={onKeyDown}
        />
        {/* After a failure there is no next line. */}
        {STEPS.slice(pause.error ? -1 : 0).map(([label, command, title]) => (
          <SmallButton key={label} title={title} onClick={() => enter(command)}>
            {label}
          </SmallButton>
        ))}
      </div>
    </>
  );
}

function heldInWords({ gpus, resources }: Pause): string {
  const { GPU, CPU } = resources;
  const parts = [
    gpus.length > 0 ? gpuList(gpus) : GPU && plural(GPU, 'GPU'),
    CPU && plural(CPU, 'CPU')
  ];
  return parts.filter(Boolean).join(' and ');
}
