import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { Selected } from '../records/facts';
import type { Profile } from '../records/wire';
import { sizeLabel } from '../records/wording';

interface Props {
  profile: Profile;
  selected: Selected;
  onPick: (change: Pick<Selected, 'size' | 'time'>) => void;
}

/** The size and the time to ask for, within a profile's limits. */
export function SizePicker({ profile, selected, onPick }: Props): React.JSX.Element {
  return (
    <div className="raylab-SizePicker">
      <Picker
        label="Size"
        options={profile.sizes}
        value={selected.size}
        describe={sizeLabel}
        onPick={size => onPick({ size })}
      />
      <Picker
        label="Time"
        options={profile.times}
        value={selected.time}
        describe={time => time || 'Default'}
        onPick={time => onPick({ time: time || null })}
      />
    </div>
  );
}

function Picker(props: {
  label: string;
  options: readonly string[];
  value: string | null | undefined;
  describe: (option: string) => string;
  onPick: (option: string) => void;
}): React.JSX.Element {
  const id = React.useId();
  const value = props.value ?? props.options[0] ?? '';
  return (
    <div>
      <label htmlFor={id}>{props.label}</label>
      <HTMLSelect id={id} value={value} onChange={event => props.onPick(event.target.value)}>
        {[...new Set([...props.options, value])].map(option => (
          <option key={option} value={option}>
            {props.describe(option)}
          </option>
        ))}
      </HTMLSelect>
    </div>
  );
}
