import * as React from 'react';

import { useLoadOnce } from '../common/hooks';
import { Loading } from '../common/Loading';
import { SmallButton } from '../common/parts';
import type { Run } from '../common/run';
import { Flame } from '../usage/Flame';
import { Frames } from './Frames';

export function Stack({ run }: { run: Run }): React.ReactNode {
  const [{ isFlame, count }, setView] = React.useState({ isFlame: false, count: 0 });
  if (!run.stack) {
    return null;
  }
  const { id, name } = run.stack;
  const View = isFlame ? Profile : Threads;
  return (
    <>
      <div className="raylab-Tools">
        <span className="raylab-Clipped">{name}</span>
        <span role="group" aria-label="View">
          {[false, true].map(option => (
            <SmallButton
              key={String(option)}
              aria-pressed={option === isFlame}
              title={option ? 'Sample it for five seconds' : 'Read its stack now'}
              onClick={() => setView({ isFlame: option, count: count + 1 })}
            >
              {option ? 'Flame graph' : 'Stack now'}
            </SmallButton>
          ))}
        </span>
      </div>
      <View key={`${id}/${count}/${run.jumps}`} run={run} taskId={id} />
    </>
  );
}

function Threads({ run, taskId }: { run: Run; taskId: string }): React.JSX.Element {
  const { source, actions } = run;
  const load = React.useCallback(() => source.stack(taskId), [source, taskId]);
  return (
    <Loading of={useLoadOnce(load)}>
      {threads =>
        threads.map(({ name, frames }, index) => (
          <React.Fragment key={index}>
            {threads.length > 1 && <p className="raylab-Quiet">Thread {name}</p>}
            <Frames frames={frames} label={`Stack of thread ${name}`} actions={actions} />
          </React.Fragment>
        ))
      }
    </Loading>
  );
}

function Profile({ run, taskId }: { run: Run; taskId: string }): React.JSX.Element {
  const { source, actions } = run;
  const load = React.useCallback(() => source.profile(taskId), [source, taskId]);
  return (
    <Loading of={useLoadOnce(load)} text="Sampling for five seconds…">
      {samples =>
        samples.length ? (
          <Flame samples={samples} actions={actions} />
        ) : (
          <p className="raylab-Quiet">None of your code was running in those seconds.</p>
        )
      }
    </Loading>
  );
}
